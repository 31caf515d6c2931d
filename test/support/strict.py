"""The `imported` phase for sweeps, which count an unknown op as refused."""

from unittest import mock

import pipeline
from pipeline._driver import unit
from pipeline._tensor_ops.opaque import Claims


def import_strictly(source, *inputs, **options):
    """As `compile` imports a model without plugins: no op stays opaque."""
    with mock.patch.object(unit, "claims_of", return_value=Claims()):
        return pipeline.lower(source, "imported", *inputs, **options)
