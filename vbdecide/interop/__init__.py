"""Files and other libraries' objects, turned into this library's."""
