"""One module for each family. Its cases(device) lists what runs on that device."""
