"""Datasets, the network, its regularisers and its training."""
