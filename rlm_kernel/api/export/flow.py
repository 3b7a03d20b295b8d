"""Reads code to find which of its model calls a result depends on."""

from ...core.loop.flow import ENDS_A_RUN, KINDS, Program, called, used_batches

__all__ = ["ENDS_A_RUN", "KINDS", "Program", "called", "used_batches"]
