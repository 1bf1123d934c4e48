"""Pid 1: owns the protocol, the deadlines and the limits, and runs no agent code."""
