"""Saving and loading of models and optimisers as safetensors files.

`checkpoint` is the entry point and defines the file format. `state_dict` lays out the weights,
`model_state` selects the other attributes to store or compare, and `data_restoration` assigns them on load.
"""
