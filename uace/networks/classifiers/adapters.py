"""Merging a peft adapter into the model that it was trained on."""

import dataclasses
import re
import warnings
from typing import Any

import peft
import torch
from torch import nn

from uace.contract.report import Notice
from uace.errors import quote_some
from uace.inputs.checkpoint import EXPORT, invalid
from uace.networks.classifiers.classifier import Network, TorchNetwork
from uace.networks.classifiers.tensor_files import Tensors

_KINDS = {"LORA": peft.LoraConfig, "LOHA": peft.LoHaConfig, "LOKR": peft.LoKrConfig, "IA3": peft.IA3Config}
_OWN = re.compile(r"\.(lora|hada|lokr|ia3)_")
_REPEATED = re.compile(r"\.(original_module|modules_to_save)\.")
# These config keys name code or locations, or matter only in training.
_NOT_NEEDED = {"auto_mapping", "base_model_name_or_path", "revision", "task_type", "megatron_core", "eva_config"}
# Any other initialisation changes the base model's weights in a way that cannot be reproduced.
_REPEATABLE = (True, False, "gaussian", "orthogonal", "eva", "pissa", "olora")
_WAY_OUT = f"Send what `merge_and_unload()` gives. {EXPORT}"


class Adapter:
    def __init__(self, config: dict[str, Any], tensors: Tensors) -> None:
        if (kind := _KINDS.get(str(config.get("peft_type")))) is None:
            raise invalid(f"has an adapter of the type {str(config.get('peft_type'))[:40]!r}. {_WAY_OUT}")
        given = {key: value for key, value in config.items() if key not in _NOT_NEEDED}
        known = {field.name for field in dataclasses.fields(kind)}
        refused = [key for key, value in given.items() if value and (key not in known or key.endswith("_config"))]
        if given.get("init_lora_weights", True) not in _REPEATABLE:
            refused.append("init_lora_weights")
        if refused:
            raise invalid(f"has an adapter that sets {quote_some(refused)}, which cannot be merged here. {_WAY_OUT}")
        given = {key: value for key, value in given.items() if key in known and not key.endswith("_config")}
        self._config = kind(**given)
        self._tensors = tensors
        self.whole_layers = {
            name.removeprefix("base_model.model.").replace(".base_layer.", "."): tensor.clone()
            for name, tensor in tensors.items()
            if not _OWN.search(name) and not _REPEATED.search(name)
        }
        """The fully fine-tuned layers, such as the head. They replace the base's tensors before the model is built."""

    def assumptions(self, base: Tensors) -> list[Notice]:
        """Warn if the base model already has the layers trained with the adapter, so it may be merged twice."""
        layers = self.whole_layers
        if not layers or not all(name in base and torch.equal(base[name], layers[name]) for name in layers):
            return []
        detail = (
            "The base model already has the adapter's head, so the adapter may now have been merged twice. "
            "Send the merged model alone, without the adapter's files."
        )
        return [Notice(code="weights_assumed", detail=detail)]

    def merged_into(self, network: Network) -> Network:
        assert isinstance(network, TorchNetwork)
        self._follow_renamings(network.model)
        with warnings.catch_warnings(action="ignore"):
            adapted = peft.get_peft_model(network.model.cpu(), self._config)
            wanted = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
            shapes = [{n: t.shape for n, t in named.items() if _OWN.search(n)} for named in (wanted, self._tensors)]
            if misfits := sorted({name for name, _ in shapes[0].items() ^ shapes[1].items()}):
                raise invalid(f"has an adapter that does not fit its base, at {quote_some(misfits, 2)}. {_WAY_OUT}")
            peft.set_peft_model_state_dict(adapted, self._tensors)
            return TorchNetwork(adapted.merge_and_unload(), network.device)

    def _follow_renamings(self, model: nn.Module) -> None:
        """Update the adapter's layer names, since transformers has renamed layers and peft does not map them."""
        layers = {name for name, _ in model.named_modules()}
        if not hasattr(model, "config") or self._targets() <= layers:
            return
        from transformers.conversion_mapping import get_model_conversion_mapping

        if getattr(self._config, "alpha_pattern", None):
            raise invalid(f"has an adapter with an `alpha_pattern` for layers that its base lacks. {_WAY_OUT}")
        for renaming in get_model_conversion_mapping(model):
            self._tensors = {renaming.rename_source_key(name)[0]: tensor for name, tensor in self._tensors.items()}
        self._config.target_modules = self._targets()
        self._config.layers_to_transform = self._config.layers_pattern = None

    def _targets(self) -> set[str]:
        return {_OWN.split(name)[0].removeprefix("base_model.model.") for name in self._tensors if _OWN.search(name)}
