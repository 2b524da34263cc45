"""Your own corpus. The model's size and the length of training follow from it and from the device.

Set data.source_lang, data.target_lang and data.train. data.valid and data.test are optional.
"""

from collab_nmt.config import LIGHT_OBJECTIVE, Config, DecodeConfig, HintConfig, ModelConfig


def get_config() -> Config:
    return Config(
        model=ModelConfig(size="auto"),
        objective=LIGHT_OBJECTIVE,
        hint=HintConfig(share=0.05),
        decode=DecodeConfig(length_prior=0.5, doubt_neighbours=True, refined_lengths=3),
    )
