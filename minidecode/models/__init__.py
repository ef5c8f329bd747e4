"""The networks. Each offers a `Step`, and knows nothing of the decoders."""
