"""A part of an operation that fails after its scan must not run up a bill."""

import pytest

from beam_cdc.transforms.errors import TransientError
from beam_cdc.transforms.maxcompute.client.client import Client
from beam_cdc.transforms.maxcompute.client.metering import current_meter
from beam_cdc.transforms.maxcompute.operations.billing import Bill
from beam_cdc.transforms.maxcompute.settings import MaxComputeProject
from beam_cdc.transforms.model.events import FinishResnapshot


@pytest.mark.parametrize(("scanned", "tries"), [(0, 10), (1 << 30, 3)])
def test_tries_that_are_billed_are_spaced_out(scanned, tries):
    project = MaxComputeProject(
        endpoint="http://127.0.0.1:1", project="p", access_id="id", access_key="key"
    )
    bill, made = Bill(Client(project), None, [FinishResnapshot(table=None)], servers=1), []

    def apply(_log):
        with bill.running():
            current_meter().add_scan(scanned)
        made.append(scanned)
        raise TransientError("The download failed.")

    for _ in range(10):
        with pytest.raises(TransientError, match="The download failed"):
            bill.attempt(apply, None)
    assert len(made) == tries
