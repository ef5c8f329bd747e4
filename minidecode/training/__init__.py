"""Training the encoder-decoders in NumPy. Read in this order: tape, loss, optimiser, loop."""
