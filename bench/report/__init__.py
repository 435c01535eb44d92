"""Reports, rendered from stored results only.

`trained` and `replayed` describe a report once, from the blocks of `document`. The packages
`sections` and `charts` build those blocks, and each module of `formats` renders them.
"""
