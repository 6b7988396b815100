"""Search files, the Tuner, and a search's record."""

# It sets what Ray reads when it is imported.
import fsl.launch  # noqa: F401
