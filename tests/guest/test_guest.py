"""The guest has the devices that the other tests here count on."""

from pathlib import Path


def test_soft_roce_is_up():
    assert "ACTIVE" in Path("/sys/class/infiniband/rxe0/ports/1/state").read_text()


def test_four_nics_are_on_vfio():
    assert len(list(Path("/sys/bus/pci/drivers/vfio-pci").glob("0000:*"))) == 4
