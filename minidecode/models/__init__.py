"""The networks. Each offers a `Step`, and knows nothing of the decoders.

Read layers, llama, transformer and cache, in that order, and then rnn/.
"""
