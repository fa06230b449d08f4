"""The transfer syntaxes that are read without pydicom. All of them are little-endian."""

IMPLICIT = "1.2.840.10008.1.2"
EXPLICIT = "1.2.840.10008.1.2.1"

LOSSY_JPEG, LOSSLESS_JPEG, JPEG_LS = "lossy JPEG", "lossless JPEG", "JPEG-LS"
JPEG_2000, HTJ2K, RLE = "JPEG 2000", "HTJ2K", "RLE"

# Each compressed syntax, with the name of its compression.
COMPRESSED = {
    f"{IMPLICIT}.{end}": name
    for name, ends in {
        LOSSY_JPEG: ["4.50", "4.51"],
        LOSSLESS_JPEG: ["4.57", "4.70"],
        JPEG_LS: ["4.80", "4.81"],
        JPEG_2000: ["4.90", "4.91"],
        HTJ2K: ["4.201", "4.202", "4.203"],
        RLE: ["5"],
    }.items()
    for end in ends
}
