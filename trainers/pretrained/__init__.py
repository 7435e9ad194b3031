"""A trained head on pretrained encoders."""
