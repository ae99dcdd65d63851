"""Built-in checks on arguments and results. All are pure, and linear in their input or bounded by a stated size."""
