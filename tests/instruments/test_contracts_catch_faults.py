"""Each contract, given a driver with a fault that real drivers have had."""

from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest

from labctl import testing
from labctl.devices.config import SlmConfig


class Faulty(SimpleNamespace):
    def check(self):
        pass


def camera(capture):
    return Faulty(exposure_range_s=(1e-3, 1), set_exposure=lambda exposure_s: exposure_s, capture=capture)


def test_a_camera_that_queues_frames():
    light, queue = [0], deque([np.zeros((2, 2), np.uint8)] * 4)

    def capture():
        queue.append(np.full((2, 2), 100 * light[-1], np.uint8))
        return queue.popleft()

    with pytest.raises(AssertionError):
        testing.CameraContract().test_a_frame_is_exposed_after_the_call(light.append, camera(capture))


def test_a_camera_that_hands_out_its_ring_buffer():
    buffers = deque(np.zeros((16, 2, 2), np.uint8))

    def capture():
        buffers.rotate()
        return buffers[0]

    with pytest.raises(AssertionError):
        testing.CameraContract().test_frames_belong_to_the_caller(camera(capture))


def test_an_slm_that_keeps_the_callers_array():
    shown, panel = [], SlmConfig(driver="faulty", shape_px=(4, 4), pitch_um=8)
    with pytest.raises(AssertionError):
        testing.SlmContract().test_shows_each_frame_exactly_though_the_array_is_reused(
            shown.pop, Faulty(show=shown.append), panel
        )


def test_a_shutter_that_toggles_blindly():
    toggles = []
    shutter = Faulty(set_open=toggles.append, is_open=lambda: len(toggles) % 2 == 1)
    with pytest.raises(AssertionError):
        testing.ShutterContract().test_reaches_each_state_however_often_it_is_asked(shutter)


def test_a_laser_that_reports_milliwatts():
    powers_w = []
    laser = Faulty(set_emission=bool, set_power=powers_w.append, power_setpoint_w=lambda: powers_w[-1] * 1e3)
    with pytest.raises(AssertionError):
        testing.LaserContract().test_power_is_set_and_read_in_watts(laser, 0.01)


def test_a_laser_is_not_switched_on_without_leave():
    with pytest.raises(pytest.skip.Exception):
        testing.LaserContract().test_switches_on_and_off_however_often_it_is_asked(Faulty(), 0.01)


def test_a_stage_that_returns_before_it_arrives():
    targets_m = [0, 0]
    stage = Faulty(travel_m=(0, 1), home=bool, move_to=targets_m.append, position_m=lambda: targets_m[-2])
    with pytest.raises(AssertionError):
        testing.StageContract().test_is_there_when_a_move_returns(stage)


def test_a_meter_that_reads_dbm():
    with pytest.raises(AssertionError):
        testing.PowerMeterContract().test_reads_watts_before_and_after_zeroing(
            Faulty(read_w=lambda: -37.0, zero=bool)
        )
