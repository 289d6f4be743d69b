"""The page of `labctl ui`. It only watches."""
