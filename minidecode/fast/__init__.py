"""The parts that change the cost and never the answer. `load(name, fast=False)` turns them off.

    tree.py        the KV cache that runs by default     storage.py   where it keeps its arrays
    t5.py, rnn.py  the same job for encoder-decoders     batching.py  many decoders, one batch
    products.py    quicker ways to do x @ weight.T       threads.py   a large pass on every core
    graphs.py      the tree cache on a GPU               cuda.py      CuPy and its memory

No formula is repeated or replaced here: these files call the ones in models/.
"""
