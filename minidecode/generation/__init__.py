"""From the settings of `generate` to a decoder, and from its records to text.

settings.py declares and checks them -> generate.py picks the decoder -> run.py is the loop
"""
