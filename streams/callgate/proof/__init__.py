"""Keys, seals, Merkle trees and checkpoints."""
