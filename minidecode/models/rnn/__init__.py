"""Small recurrent encoder-decoders, which read one text (the source) and write another.

Read gru and classroom first, with layers to hand. attention and latent each add one idea to the
classroom model, and network turns any of the three into a step. The same functions run on plain
arrays to generate, and on the values of `minidecode.training.tape` to learn.

    B rows      S source positions      W width of a state
    V vocabulary      T output positions      Z latent size

Time is the first axis of a sequence, so a loop over it meets one position of all B rows at once.
"""
