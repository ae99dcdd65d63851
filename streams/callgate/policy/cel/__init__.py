"""Expressions: parsed and run by the CEL engine, checked against shapes and bounded in cost by us."""
