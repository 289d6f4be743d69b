"""Bundles: one zip file that takes a mask, with all that it rests on, to another workspace.

A bundle is data. No name in it becomes a path unchecked, nothing in it is unpickled or run, and its bench
files lose every address, key and path, both when they are written and when they are read.
"""
