"""Fake instruments, written from their protocols and sharing no code with the drivers."""

import re

from tests.instruments.wire import FakeInstrument


class FakeCobolt(FakeInstrument):
    """A 06-MLD with autostart and a key. `state` is off, key, warming, on, fault or aborted."""

    driver, kind = "cobolt", "laser"
    command_end = b"\r"
    refusal = "Syntax error: illegal command\r\n"
    model = "0488-06-01-0100-100"
    states = (("off", "0"), ("key", "1"), ("warming", "1"), ("on", "2"), ("fault", "5"), ("aborted", "6"))

    def __init__(self):
        super().__init__()
        self.state, self.fault = "off", None
        self.power_w, self.constant_power = 0.08, True
        self.key_on, self.interlock_open, self.autostart = True, False, True
        self.waits_for_key, self.warm_up_polls = False, 2
        self.starts = 0

    @property
    def lit(self):
        return self.state == "on"

    def open_interlock(self):
        self.interlock_open, self.state, self.fault = True, "fault", "interlock"

    def turn_key_off(self):
        self.key_on, self.state = False, "key"

    def overheat(self):
        self.state, self.fault = "fault", "temperature"

    def answer(self, command):
        reply = self.common(command) or self.dialect(command)
        return f"{reply}\r\n" if reply else self.refusal

    def common(self, command):
        if command == "@cob1":
            self.starts += 1
            if not self.fault:
                self.state = "key" if self.waits_for_key or not self.key_on else "warming"
            return "OK"
        if command in ("abort", "l0"):
            self.state = "fault" if self.fault else "aborted"
            return "OK"
        return {
            "?": "OK",
            "glm?": self.model,
            "gsn?": "21345",
            "gfv?": "1.2.1.0",
            "l?": str(int(self.lit)),
            "ilk?": str(int(self.interlock_open)),
        }.get(command)

    def dialect(self, command):
        if command.startswith("p "):
            return self.set_power(float(command[2:]))
        if command == "gom?":
            return self.poll_state()
        if command == "cp":
            self.constant_power = True
            return "OK"
        if command == "cf":
            return self.clear_fault()
        return {
            "p?": f"{self.power_w:.4f}",
            "gam?": "1" if self.constant_power else "2",
            "@cobas?": str(int(self.autostart)),
            "@cobasks?": str(int(self.key_on)),
            "f?": {None: "0", "temperature": "1", "interlock": "3"}[self.fault],
        }.get(command)

    def set_power(self, power_w):
        if not 0 <= power_w <= 0.1:
            return "Syntax error: Value is out of range."
        self.power_w = power_w
        return "OK"

    def poll_state(self):
        if self.state == "warming":
            self.warm_up_polls -= 1
            self.state = "on" if self.warm_up_polls < 0 else "warming"
        return dict(self.states)[self.state]

    def clear_fault(self):
        if not self.interlock_open:
            self.state, self.fault = "aborted", None
        return "OK"


class FakeCoboltDpl(FakeCobolt):
    model = "0532-06-91-0100-100"
    states = (("off", "0"), ("key", "2"), ("warming", "3"), ("on", "4"), ("fault", "5"), ("aborted", "6"))


class FakeCoboltScpi(FakeCobolt):
    model = "0520-06-01-0080-1100"
    states = (
        ("off", "AutostartStandby"),
        ("key", "AutostartWaitingForKeyOn"),
        ("warming", "AutostartWarmingUp"),
        ("on", "AutostartLaserOn"),
        ("fault", "Fault"),
        ("aborted", "AutostartAborted"),
    )
    paused = False

    @property
    def lit(self):
        return self.state == "on" and not self.paused

    def dialect(self, command):
        if command.startswith("laser:cp:power:setpoint "):
            return self.set_power(float(command.split()[1]) / 1e3)
        if command == "state?":
            return self.poll_state()
        if command == "laser:runmode ConstantPower":
            self.constant_power = True
            return "OK"
        if command == "las:paus 0":
            self.paused = False
            return "OK"
        if command == "fault:clear":
            return self.clear_fault()
        return {
            "laser:cp:power:setpoint?": f"{self.power_w * 1e3:.6f}",
            "laser:runmode?": "ConstantPower" if self.constant_power else "PowerModulation",
            "autostart:enabled?": str(int(self.autostart)),
            "gkses?": str(int(self.key_on)),
            "fault:state?": str(int(bool(self.fault))),
            "fault?": {"temperature": "Overtemperature", "interlock": "InterlockOpen"}.get(self.fault),
        }.get(command)


class FakeObis(FakeInstrument):
    """Behind a Remote, and left by other software with its prompt on and its handshake off."""

    driver, kind = "obis", "laser"
    command_end = b"\r\n"
    refusal = "ERR-100\r\n"
    channel = ""

    def __init__(self):
        super().__init__()
        self.handshake, self.prompt = False, True
        self.answers_for_head = True
        self.on, self.power_w, self.constant_power = False, 0.08, True
        self.key_on, self.interlock_open, self.hot = True, False, False
        self.warm_up_polls = 2
        self.starts = 0

    @property
    def lit(self):
        return self.on and self.warm_up_polls < 0

    def open_interlock(self):
        self.interlock_open, self.on = True, False

    def turn_key_off(self):
        self.key_on, self.on = False, False

    def overheat(self):
        self.hot, self.on = True, False

    def answer(self, command):
        value = self.value(command)
        if value is None:
            return self.refusal
        return (f"{value}\r\n" if value else "") + "OK\r\n" * self.handshake + "\r\n> " * self.prompt

    def value(self, command):
        if command == "*IDN?":
            return "Coherent, Inc. - OBIS MINI-CONTROLLER - v2.0.2 - 20120416"
        # With no channel, these name the Remote.
        identities = {"SYST:INF:MOD?": "OBIS MINI-CONTROLLER", "SYST:INF:SNUM?": "M161017003"}
        if self.answers_for_head:
            identities[f"SYST{self.channel or 1}:INF:MOD?"] = "OBIS 532-100 LS"
            identities[f"SYST{self.channel or 1}:INF:SNUM?"] = "L170215"
        if command in identities:
            return identities[command]
        if not (command.startswith("SYST:COMM") or re.match(f"[A-Z]+{self.channel}:", command)):
            return None
        match re.sub(r"^([A-Z]+)\d", r"\1", command).split():
            case ["SYST:COMM:HAND", state]:
                self.handshake = state == "ON"
            case ["SYST:COMM:PROM", state]:
                self.prompt = state == "ON"
            case ["SOUR:AM:STAT", state]:
                self.starts += state == "ON" and not self.on
                self.on = state == "ON"
            case ["SOUR:AM:INT", "CWP"]:
                self.constant_power = True
            case ["SOUR:POW:LEV:IMM:AMPL", power_w]:
                self.power_w = float(power_w)
            case ["SYST:STAT?"]:
                return self.status()
            case [query]:
                return {
                    "SYST:COMM:PROM?": "ON" if self.prompt else "OFF",
                    "SYST:INF:WAV?": "532",
                    "SYST:CDRH?": "ON",
                    "SYST:AUT?": "OFF",
                    "SYST:FAUL?": "80000001" if self.hot else "80000000",
                    "SOUR:POW:LIM:LOW?": "0.00100",
                    "SOUR:POW:LIM:HIGH?": "0.11000",
                    "SOUR:POW:LEV:IMM:AMPL?": f"{self.power_w:.5f}",
                    "SOUR:AM:STAT?": "ON" if self.on else "OFF",
                    "SOUR:AM:SOUR?": "CWP" if self.constant_power else "DIGITAL",
                }.get(query)
            case _:
                return None
        return ""

    def status(self):
        if not self.key_on:
            return "CE000008"
        if self.interlock_open:
            return "CC000008"
        if self.hot:
            return "C8001001"
        self.warm_up_polls -= self.on
        return "C8001002" if self.lit else "C8001100" if self.on else "C8001008"


class FakeSc10(FakeInstrument):
    driver, kind = "sc10", "shutter"
    command_end = b"\r"
    refusal = "{}\rCommand error CMD_NOT_DEFINED\r> "

    def __init__(self):
        super().__init__()
        self.mode, self.enabled = 1, False
        self.key_on, self.interlock_open, self.jammed_open = True, False, None
        self.ever_open = False

    @property
    def is_open(self):
        if self.jammed_open is not None:
            return self.jammed_open
        return self.enabled and self.mode == 1 and not self.interlock_open

    def answer(self, command):
        if command == "ens":
            self.enabled = not self.enabled and self.key_on
        elif command == "mode=1":
            self.mode = 1
        else:
            value = {
                "id?": "THORLABS SC10 VERSION 1.07",
                "mode?": self.mode,
                "ens?": int(self.enabled),
                "closed?": int(not self.is_open),
                "interlock?": int(self.interlock_open),
            }.get(command)
            return self.refusal.format(command) if value is None else f"{command}\r{value}\r> "
        self.ever_open |= self.is_open
        return f"{command}\r> "


class FakeSmc100(FakeInstrument):
    """A move takes `move_polls` status queries, and ends at `stops_at_mm` in `ends_in` if those are set."""

    driver, kind = "smc100", "stage"
    command_end = b"\r\n"
    address = "1"

    def __init__(self):
        super().__init__()
        self.state, self.errors, self.last_error = "0A", 0, "@"
        self.position_mm, self.target_mm = 0.0, 0.0
        self.move_polls, self._polls_left = 2, 0
        self.stops_at_mm, self.ends_in = None, None

    def answer(self, command):
        if not (match := re.fullmatch(f"{self.address}([A-Z]{{2}})(.*)", command)):
            return ""
        name, argument = match.groups()
        if name == "TE":
            value, self.last_error = self.last_error, "@"
        elif name == "TS":
            value = self.status()
        else:
            value = {
                "VE": " SMC_CC - Controller-driver version  3. 0. 2",
                "ID?": "TRB25CC",
                "SL?": "0",
                "SR?": "25",
                "TP": f"{self.position_mm:.5f}",
            }.get(name + argument)
        if value is None:
            self.last_error = self.act(name, argument) or self.last_error
            return ""
        return f"{self.address}{name}{value}\r\n"

    def act(self, name, argument):
        wrong_state = {"0A": "H", "1E": "L", "28": "M", "3D": "J"}.get(self.state, "K")
        if name == "OR" and self.state == "0A":
            self.state, self.target_mm, self._polls_left = "1E", 0.0, self.move_polls
        elif name == "PA" and wrong_state == "K":
            if not 0 <= float(argument) <= 25:
                return "G"
            if float(argument) != self.position_mm:
                self.state, self.target_mm, self._polls_left = "28", float(argument), self.move_polls
        elif name + argument == "MM1" and self.state == "3D":
            self.state = "34"
        elif name == "ST":
            self.state = {"28": "33", "1E": "0A"}.get(self.state, self.state)
        else:
            return wrong_state if name in ("OR", "PA", "MM") else "A"
        return None

    def status(self):
        if self.state in ("1E", "28"):
            self._polls_left -= 1
            if self._polls_left < 0:
                self.position_mm = self.target_mm if self.stops_at_mm is None else self.stops_at_mm
                self.state = self.ends_in or {"1E": "32", "28": "33"}[self.state]
        errors, self.errors = self.errors, 0
        return f"{errors:04X}{self.state}"


class FakePowerMeter(FakeInstrument):
    """Left by its last user at another wavelength, in dBm and in delta mode, with an error in its queue."""

    driver, kind = "thorlabs-pm", "meter"
    command_end = b"\n"
    identity = "Thorlabs,PM100D,P0027168,2.7.0"
    sensor = '"S120C","16060232","2-JUN-2021",1,18,33'

    def __init__(self):
        super().__init__()
        self.wavelength_nm, self.unit, self.averages = 1064.0, "DBM", 1
        self.power_w, self.offset_w, self.raw_reading = 2e-7, 0.0, None
        self.errors = ['-113,"Undefined header"']
        self.zero_polls = 0
        self.delta_mode = True

    def answer(self, command):
        value = None
        match command.split():
            case ["*CLS"]:
                self.errors.clear()
            case ["*IDN?"]:
                value = self.identity
            case ["SYST:SENS:IDN?"]:
                value = self.sensor
            case ["SYST:ERR?"]:
                value = self.errors.pop(0) if self.errors else '+0,"No error"'
            case ["SENS:CORR:WAV?", *end]:
                value = format({"MIN": 400, "MAX": 1100}[end[0]] if end else self.wavelength_nm, ".6E")
            case ["SENS:CORR:WAV", wavelength_nm]:
                self.wavelength_nm = float(wavelength_nm)
            case ["SENS:POW:UNIT", unit]:
                self.unit = unit
            case ["SENS:POW:UNIT?"]:
                value = self.unit
            case ["SENS:POW:REF:STAT", state]:
                self.delta_mode = state in ("1", "ON")
            case ["SENS:POW:REF:STAT?"]:
                value = int(self.delta_mode)
            case ["SENS:POW:RANG:AUTO", "ON"]:
                pass
            case ["SENS:AVER", averages] if self.averages:
                self.averages = int(averages)
            case ["MEAS:POW?"]:
                reading_w = self.power_w - self.offset_w - (1.5e-7 if self.delta_mode else 0)
                value = self.raw_reading or f"{reading_w if self.unit == 'W' else -37:.8E}"
            case ["SENS:CORR:COLL:ZERO"] if self.power_w < 1e-6:
                self.zero_polls = 2
            case ["SENS:CORR:COLL:ZERO"]:
                self.errors.append('-200,"Execution error"')
            case ["SENS:CORR:COLL:ZERO:STAT?"]:
                self.offset_w = self.power_w if self.zero_polls == 1 else self.offset_w
                self.zero_polls = max(0, self.zero_polls - 1)
                value = str(min(1, self.zero_polls))
            case _:
                self.errors.append('-113,"Undefined header"')
        return "" if value is None else f"{value}\n"


class FakePm400(FakePowerMeter):
    identity = "Thorlabs,PM400,P5001234,1.0.9"


LASERS = (FakeCobolt, FakeCoboltDpl, FakeCoboltScpi, FakeObis)
ALL = (*LASERS, FakeSc10, FakeSmc100, FakePowerMeter)
