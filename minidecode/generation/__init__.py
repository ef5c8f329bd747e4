"""From the settings of `Model.generate` to decoders, and from their records to text."""
