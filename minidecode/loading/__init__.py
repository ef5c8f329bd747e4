"""From a hub name or a folder to a network and a tokenizer."""
