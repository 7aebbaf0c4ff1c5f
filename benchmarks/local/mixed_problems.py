"""Constrained designs with whole numbers, steps or choices. All are formulas, and so synthetic.

A problem takes a trial, and returns a positive cost and the limits that must be at most 0. The
first seven of ``REPORTED`` are textbook problems; the others were written for this benchmark.
"""

from __future__ import annotations

from math import exp, hypot, log, pi, sqrt

import numpy as np

from benchmarks.local.design_problems import MIXED


def _from_the_box(name):
    task = MIXED[name]
    steps = [*task.steps, *[None] * (len(task.low) - len(task.steps))]
    ranges = list(enumerate(zip(task.low, task.high, steps, strict=True)))

    def problem(trial):
        x = [trial.suggest_float(f"x{i}", low, high, step=step) for i, (low, high, step) in ranges]
        return task.evaluate(np.array(x))

    return problem


def coil_spring(trial):
    gauges = [0.135, 0.148, 0.162, 0.177, 0.192, 0.207, 0.225, 0.244, 0.263, 0.283, 0.307, 0.331]
    wire = trial.suggest_categorical("wire", [*gauges, 0.362, 0.394, 0.4375, 0.5])
    coil, turns = trial.suggest_float("coil", 0.6, 3), trial.suggest_int("turns", 1, 32)
    index = coil / wire
    wahl = (4 * index - 1) / (4 * index - 4) + 0.615 / index
    rate = 11.5e6 * wire**4 / (8 * turns * coil**3)
    stress = 8000 * wahl * coil / (pi * wire**3)
    length = 1000 / rate + 1.05 * (turns + 2) * wire
    limits = stress - 189_000, length - 14, 0.2 - wire, 3 - index, 300 / rate - 6, 1.25 - 700 / rate
    return pi**2 * coil * wire**2 * (turns + 2) / 4, limits


def welded_bracket(trial):
    metals = {  # allowed stress, the two moduli, and the prices of weld and bar
        "steel": (30e3, 30e6, 12e6, 0.1047, 0.0481),
        "cast iron": (8e3, 14e6, 6e6, 0.0489, 0.0224),
        "aluminium": (5e3, 10e6, 4e6, 0.5235, 0.2405),
        "brass": (8e3, 16e6, 6e6, 0.5584, 0.2566),
    }
    allowed, young, rigidity, weld_price, bar_price = metals[
        trial.suggest_categorical("metal", list(metals))
    ]
    weld = trial.suggest_float("weld", 0.0625, 2, step=0.0625)
    depth = trial.suggest_float("depth", 2, 20, step=0.0625)
    width = trial.suggest_float("width", 0.0625, 2, step=0.0625)
    length = trial.suggest_float("length", 0.5, 10)
    radius = hypot(length, weld + depth) / 2
    polar = sqrt(2) * weld * length * (length**2 / 12 + (weld + depth) ** 2 / 4)
    direct, twist = 6000 / (sqrt(2) * weld * length), 6000 * (14 + length / 2) * radius / polar
    shear = sqrt(direct**2 + direct * twist * length / radius + twist**2)
    buckling = 4.013 * sqrt(young * rigidity) * depth * width**3 / 6 / 196
    buckling *= 1 - depth / 56 * sqrt(young / rigidity)
    sag = 4 * 6000 * 14**3 / (young * width * depth**3)
    cost = (1 + weld_price) * weld**2 * length + bar_price * depth * width * (14 + length)
    bending = 504_000 / (width * depth**2)
    return cost, (shear - 0.577 * allowed, bending - allowed, 6000 - buckling, sag - 0.25)


def stepped_cantilever(trial):
    widths = [trial.suggest_int("width 1", 1, 5)]
    widths += [trial.suggest_categorical(f"width {i}", [2.4, 2.6, 2.8, 3.1]) for i in (2, 3)]
    widths += [trial.suggest_float(f"width {i}", 1, 5) for i in (4, 5)]
    heights = [trial.suggest_int("height 1", 30, 65)]
    heights += [trial.suggest_int(f"height {i}", 45, 60, step=5) for i in (2, 3)]
    heights += [trial.suggest_float(f"height {i}", 30, 65) for i in (4, 5)]
    b, h = np.array(widths, float), np.array(heights, float)
    stresses = 6 * 50_000 * np.arange(500, 0, -100) / (b * h * h)
    sag = 50_000 * 100**3 / (3 * 2e7) * (np.array([61, 37, 19, 7, 1]) @ (12 / (b * h**3)))
    return 100 * b @ h, [*(stresses - 14_000), *(h / b - 20), sag - 2.7]


def concrete_beam(trial):
    bars = trial.suggest_categorical("bars", [6, 6.16, 6.32, 6.6, 7, 7.11, 7.2, 7.8, 7.9, 8, 8.4])
    depth, width = trial.suggest_int("depth", 28, 40), trial.suggest_float("width", 5, 10)
    limits = depth / width - 4, 180 + 7.375 * bars**2 / width - bars * depth
    return 29.4 * bars + 0.6 * depth * width, limits


def disc_clutch(trial):
    inner, outer = trial.suggest_int("inner", 60, 80), trial.suggest_int("outer", 90, 110)
    thickness = trial.suggest_float("thickness", 1, 3, step=0.5)
    force, faces = trial.suggest_int("force", 600, 1000, step=10), trial.suggest_int("faces", 2, 9)
    area = pi * (outer**2 - inner**2)
    radius = 2 / 3 * (outer**3 - inner**3) / (outer**2 - inner**2)
    torque, speed = 0.5 * force * faces * radius / 1000, pi * radius * 250 / 30_000
    stop = 55 * pi * 250 / (30 * (torque + 3))
    limits = 20 - outer + inner, (faces + 1) * (thickness + 0.5) - 30, force / area - 1
    return area * thickness * (faces + 1) * 7.8e-6, (*limits, speed - 10, 60 - torque, stop - 15)


def pipeline(trial):
    linings = {"steel": (0.02, 1.0, 8), "coated": (0.014, 1.25, 8), "plastic": (0.012, 0.8, 2.5)}
    friction, price, rating = linings[trial.suggest_categorical("lining", list(linings))]
    bore, wall = trial.suggest_float("bore", 0.2, 1, step=0.05), trial.suggest_float("wall", 3, 25)
    stations = trial.suggest_int("stations", 1, 12)
    boost = trial.suggest_float("boost", 0.5, 9)
    speed = 0.5 / (pi * bore**2 / 4)
    loss = friction * 1.2e5 / bore * 500 * speed**2 / 1e6 + 3
    cost = 9 * price * bore * wall + stations * (3 + 2.2 * boost**0.8)
    return cost, (loss - stations * boost, boost - rating * wall / (16 * bore), speed - 3)


def battery_pack(trial):
    cells = {  # volts, ampere hours, ohms, kilograms and price
        "iron": (3.2, 6.0, 0.012, 0.14, 3.1),
        "nickel": (3.6, 5.0, 0.022, 0.07, 3.6),
        "titanate": (2.4, 4.0, 0.003, 0.12, 5.5),
    }
    volts, charge, ohms, mass, price = cells[trial.suggest_categorical("cell", list(cells))]
    series, parallel = trial.suggest_int("series", 60, 180), trial.suggest_int("parallel", 2, 40)
    flow, depth = trial.suggest_float("flow", 0.02, 1, log=True), trial.suggest_float("use", 0.5, 1)
    count = series * parallel
    heat = (60_000 / (count * volts)) ** 2 * ohms
    temperature = 25 + heat * (2 + 1.2 / sqrt(flow))
    cycles = 2600 * depth**-1.6 * exp(-(temperature - 25) / 45)
    limits = 20 - count * volts * charge * depth / 1000, 330 - series * volts, series * volts - 420
    return count * price + 2500 * flow, (*limits, count * mass - 230, 2200 - cycles)


def gear_pair(trial):
    module = trial.suggest_categorical("module", [1.5, 2, 2.5, 3, 4, 5, 6, 8])
    teeth, face = trial.suggest_int("teeth", 14, 60), trial.suggest_float("face", 10, 120)
    hardness = trial.suggest_float("hardness", 200, 600)
    diameter = module * teeth
    force = 2 * 320_000 / diameter * (1 + diameter / 400)
    bending = force / (face * module * (0.484 - 2.87 / teeth))
    contact = 480 * sqrt(force * 1.25 / (face * diameter))
    cost = (diameter**2 * face * 1e-4 + 0.15 * teeth) * (1 + (hardness / 450) ** 3)
    limits = bending - 0.5 * hardness - 90, contact - 2.2 * hardness - 200
    return cost, (*limits, face - 14 * module, 8 * module - face)


def bolted_flange(trial):
    grades = {"4.6": (225, 1.0), "8.8": (600, 1.5), "12.9": (970, 2.9)}
    proof, price = grades[trial.suggest_categorical("grade", list(grades))]
    size, bolts = trial.suggest_int("size", 8, 36, step=2), trial.suggest_int("bolts", 4, 48)
    circle, plate = trial.suggest_float("circle", 330, 520), trial.suggest_float("plate", 15, 90)
    load, pitch = 9e5, pi * circle / bolts
    bending = 3 * load * (circle - 300) / (pi * 300 * plate**2)
    cost = 2e-5 * plate * ((circle + 3 * size) ** 2 - 300**2) + 1e-3 * price * bolts * size**2
    limits = 2 * load / (0.6 * bolts * size**2) - proof, bending - 160, 300 + 3.5 * size - circle
    return cost, (*limits, 2.8 * size - pitch, pitch - 2 * size - 1.5 * plate)


def reactor_cascade(trial):
    tanks = trial.suggest_int("tanks", 1, 10)
    volume = trial.suggest_float("size", 0.2, 20, log=True)
    kelvin, dose = trial.suggest_float("kelvin", 300, 400), trial.suggest_float("dose", 0.1, 3)
    rate = 0.3 * dose**0.7 * exp(5000 * (1 / 340 - 1 / kelvin))
    waste = 0.003 * tanks * volume * exp(9000 * (1 / 340 - 1 / kelvin))
    left = (1 + rate * volume) ** -tanks
    heat = 900 * (1 - 1 / (1 + rate * volume)) - 5.5 * volume ** (2 / 3) * (kelvin - 290)
    cost = tanks * (2 + 4 * volume**0.6) + 9 * dose + 0.1 * (kelvin - 300)
    return cost, (left - 0.03, waste - 0.07, heat)


def plate_girder(trial):
    grades = {"S235": (235, 1.0), "S355": (355, 1.12), "S460": (460, 1.4)}
    strength, price = grades[trial.suggest_categorical("grade", list(grades))]
    web, flange = trial.suggest_int("web", 4, 24), trial.suggest_int("flange", 8, 50, step=2)
    depth, width = trial.suggest_float("depth", 300, 1600), trial.suggest_float("width", 100, 600)
    inertia = web * depth**3 / 12 + width * flange * (depth + flange) ** 2 / 2
    stress, slender = 1.6e9 * (depth / 2 + flange) / inertia, sqrt(235 / strength)
    limits = stress - strength / 1.5, 1.1e11 / inertia - 35, depth / web - 124 * slender
    return price * (web * depth + 2 * width * flange), (*limits, width / flange - 20 * slender)


def heat_exchanger(trial):
    tubes, passes = trial.suggest_int("tubes", 20, 600), trial.suggest_int("passes", 1, 6)
    bore = trial.suggest_categorical("bore", [0.012, 0.016, 0.02, 0.025, 0.032])
    length, baffle = trial.suggest_float("length", 1, 8), trial.suggest_float("baffle", 0.1, 1)
    speed = 0.03 * passes / (tubes * pi * bore**2 / 4)
    shell = 1.6 * bore * sqrt(tubes) + 0.05
    across = 0.1 / (shell * baffle)
    transfer = 1 / (1 / (1900 * speed**0.8 / bore**0.2) + 1 / (2500 * across**0.6) + 3e-4)
    area = pi * bore * length * tubes
    drop = passes * (0.025 * length / bore + 4) * speed**2 / 2
    limits = 1e5 - transfer * area, drop - 50, 3 * across**2 * length / baffle - 40, 0.8 - speed
    return 8 + area**0.85 + 25 * shell + 0.01 * tubes, limits


def off_grid_power(trial):
    panels, batteries = trial.suggest_int("panels", 1, 80), trial.suggest_int("batteries", 1, 30)
    turbines = trial.suggest_int("turbines", 0, 6)
    tilt, diesel = trial.suggest_float("tilt", 0, 70), trial.suggest_float("diesel", 0, 8)
    winter = 0.7 * panels * exp(-(((tilt - 58) / 55) ** 2)) + 5 * turbines**0.8
    short = 30 * exp(-winter / 22 * (1 - exp(-batteries / 6)))
    unserved = short * exp(-diesel / 2)
    ground = panels * (2 + 0.05 * tilt) + 18 * turbines
    cost = 0.4 * panels + 1.1 * batteries + 4.5 * turbines + 1.5 * diesel
    return cost, (unserved - 1, short - unserved - 5, ground - 230)


def transformer(trial):
    turns, layers = trial.suggest_int("turns", 100, 1500), trial.suggest_int("layers", 2, 24)
    core = trial.suggest_float("core", 15, 70)
    wire = trial.suggest_float("wire", 0.3, 2.5, log=True)
    flux = 230 / (4.44 * 50 * turns * core**2 * 1e-6)
    height, build = 1.1 * wire * turns / layers, 2.4 * wire * layers
    lap, path = 4 * (core + build), 2 * (height + build) + 4 * core
    copper, iron = 1.4e-5 * turns * lap * wire**2, 7.7e-6 * core**2 * path
    loss = 2 * 1.3**2 * 2.2e-5 * turns * lap / wire**2 + 1.1 * iron * flux**2
    rise = 5e4 * loss / (lap * height + 4 * core * path)
    return 9 * copper + 2.5 * iron + log(layers), (flux - 1.5, loss - 17, rise - 45, height - 120)


REPORTED = {
    "pressure vessel": _from_the_box("pressure vessel, stepped plates"),
    "speed reducer": _from_the_box("speed reducer, whole teeth"),
    "coil spring": coil_spring,
    "welded bracket": welded_bracket,
    "stepped cantilever": stepped_cantilever,
    "concrete beam": concrete_beam,
    "disc clutch": disc_clutch,
    "pipeline": pipeline,
    "battery pack": battery_pack,
    "gear pair": gear_pair,
}
FOR_TUNING = {
    "bolted flange": bolted_flange,
    "reactor cascade": reactor_cascade,
    "plate girder": plate_girder,
    "heat exchanger": heat_exchanger,
    "off-grid power": off_grid_power,
    "transformer": transformer,
}
PROBLEMS = REPORTED | FOR_TUNING
