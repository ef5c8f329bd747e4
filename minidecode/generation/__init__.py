"""From the settings of `generate` to decoders, and from their records to text.

    settings.py checks them -> plan.py makes a decoder for each prompt -> run.py drives those

It is given an engine, which runs the network, and a codec. None of the textbook's ideas are here.
"""
