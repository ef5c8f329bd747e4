"""Small recurrent encoder-decoders. Read in this order: gru, classroom, attention, latent, memo.

A prefix is a source, the begin-of-message token, then the output so far. The same functions run on
plain arrays to decode and on the values of `minidecode.training.tape` to learn.

Axes: B rows, S source positions, T output positions, W width, Z latent size, V vocabulary.
Time comes first, so that `inputs[t]` is one step's batch.
"""
