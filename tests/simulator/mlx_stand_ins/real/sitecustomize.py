"""Lets the real mlx-audio load the stand-in voice, also on MLX's CPU build."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

import mlx.core as mx
from mlx import nn
from stand_in_voice import Voice

if mx.default_device() == mx.cpu:
    mx.gpu = mx.cpu  # its worker always asks for a GPU stream


class Model(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.weight, self.generate = mx.zeros(1), Voice(config).generate


module = module_from_spec(ModuleSpec("mlx_audio.tts.models.stand_in", None))
module.Model = Model
sys.modules[module.__name__] = module
