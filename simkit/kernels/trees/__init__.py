"""Kernels for decision trees and random forests."""
