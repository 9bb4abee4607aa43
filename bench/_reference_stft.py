from functools import partial

import torch


def patch_stft() -> None:
    """The reference Demucs expects real and imaginary parts side by side, as torch once gave them."""
    stft = partial(torch.stft, return_complex=True)
    torch.stft = lambda *given: torch.view_as_real(stft(*given))
