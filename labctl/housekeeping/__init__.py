"""Renaming, deleting and pruning what a workspace holds.

Every change is a series of steps that are each made whole or not at all, in such an order that the workspace
is sound after any of them. So a killed command needs no recovery.
"""
