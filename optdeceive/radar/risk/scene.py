"""What is in front of the radar, and what it does to defend itself."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from optdeceive.core.spec import Count, Number, Spec, as_list, spelt

DEFENCES = "chirp_jitter", "frame_jitter", "phase_codes", "ordered_cfar", "monitor", "consistency"
Defence = Annotated[
    Literal["chirp_jitter", "frame_jitter", "phase_codes", "ordered_cfar", "monitor", "consistency"], spelt(*DEFENCES)
]
Decibels = Annotated[Number, Field(ge=-50, le=120)]
Size = Annotated[Number, Field(ge=0, le=1e6)]


class Reflector(Spec):
    """The real object."""

    range: Size = Field(60.0, description="In metres.")
    speed: Number = Field(-8.0, description="In metres a second; negative if it approaches.")
    snr_db: Decibels = Field(25.0, description="The mean in its cell, without a window.")
    swerling: Annotated[Count, Field(ge=0, le=1)] = Field(1, description="0 for a steady echo, 1 for one that fades.")


class Interferer(Spec):
    """It is known only by what it adds to the dechirped signal."""

    power_db: Decibels = Field(30.0, description="Over the noise, in a cell: of its phantom, and of its smear.")
    timing_error_ns: Size = Field(5.0, description="The standard deviation of its timing, in each frame.")
    slope_error: Annotated[Number, Field(ge=0, le=1)] = Field(0.001, description="The same, as a share of the slope.")
    range: Size = Field(30.0, description="Of its phantom, in metres.")
    speed: Number = Field(-15.0, description="Of its phantom.")
    smear: Annotated[Count, Field(ge=2)] = Field(
        24, description="The cells, on each axis, that it raises to hide a target."
    )
    consistent: bool = Field(True, description="Whether its phantom moves as its speed says.")


class Defences(Spec):
    """Each is tried alone, and then all together."""

    tried: Annotated[tuple[Defence, ...], BeforeValidator(as_list)] = DEFENCES  # type: ignore[assignment]
    chirp_jitter_us: Size = Field(1.0, description="Each chirp starts up to half this early or late.")
    frame_jitter_us: Size = Field(10.0, description="The same, for the whole frame.")
    phase_error: Size = Field(0.05, description="Of the phase shifter behind the codes, in radians.")
    monitor_db: Decibels = Field(
        10.0, description="It alarms if most of a block of 8 x 8 cells is this far above the noise."
    )
    track_seconds: Size = Field(0.5, description="Between the two frames whose ranges must fit the speed.")
