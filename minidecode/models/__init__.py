"""The networks. Each offers a `Step`, and knows nothing of the decoders.

Read layers, llama, transformer and cache, in that order, and then rnn/. A file here that defines
`MODEL_TYPES` and `build(config, weights)` is a model family, and `load` finds it by itself.
"""
