"""Drives a dethrone cluster from Python, through `dethrone serve`."""

from .cluster import Cluster, DethroneError, Node, Result

__all__ = ["Cluster", "DethroneError", "Node", "Result"]
