"""hipdnn as an attention implementation of Hugging Face Transformers.

Transformers is optional and slow to load, so only `register_transformers` imports the modules here.
"""

import inspect


def register_transformers() -> None:
    """Lets a model of Transformers take `attn_implementation="hipdnn"`."""
    try:
        import transformers
        from transformers import masking_utils
    except ImportError as error:
        raise ImportError("this needs Transformers: pip install transformers") from error
    if "q_length" not in inspect.signature(masking_utils.eager_mask).parameters:
        raise ImportError(
            f"Transformers {transformers.__version__} is too old: pip install -U transformers"
        )
    from .batching import allow_batching
    from .layer import attend
    from .masks import make_mask
    from .models import watch_models

    transformers.AttentionInterface.register("hipdnn", attend)
    transformers.AttentionMaskInterface.register("hipdnn", make_mask)
    watch_models()
    allow_batching()
