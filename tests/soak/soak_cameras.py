import psutil

from labctl.testing import bench_around, open_locally
from tests.video import genicam_fakes
from tests.video.emulators import basler_table


def test_no_stale_frame_among_many_faults(monkeypatch, tmp_path):
    fake, table = genicam_fakes.install(monkeypatch, tmp_path)
    with open_locally(bench_around("camera", table), "camera") as camera:
        genicam_fakes.run_with_faults(fake, camera, cycles=20_000)


def test_failed_buffers_leave_memory_flat(monkeypatch):
    table = basler_table(monkeypatch, region_px=(0, 0, 512, 512), features={"ForceFailedBufferCount": 1})
    sizes = []
    with open_locally(bench_around("camera", table), "camera") as camera:
        camera.set_exposure(1e-4)
        for cycle in range(3000):
            camera.capture()
            if cycle % 10 == 0:
                camera._nodes.execute("ForceFailedBuffer")
                sizes.append(psutil.Process().memory_info().rss)
    assert sizes[-1] - sizes[30] < 20e6
