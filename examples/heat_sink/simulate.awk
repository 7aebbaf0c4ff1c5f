# A finned heat sink under a 40 W chip, in a stream of air at 25 degrees Celsius.
#
#     awk -f simulate.awk FINS THICKNESS HEIGHT METAL
#
# Lengths are in millimetres. It prints the mass in grams and the chip's temperature.

function tanh(x) { return 1 - 2 / (exp(2 * x) + 1) }

BEGIN {
    fins = ARGV[1]
    thickness = ARGV[2] / 1000
    height = ARGV[3] / 1000
    conductivity = ARGV[4] == "copper" ? 390 : 200
    density = ARGV[4] == "copper" ? 8960 : 2700
    side = 0.06
    base = 0.003

    gap = (side - fins * thickness) / (fins - 1)
    if (gap <= 0) {
        print fins " fins of this thickness do not fit on the base" > "/dev/stderr"
        exit 1
    }
    transfer = 45 * (1 - exp(-(gap / 0.002) ^ 2))    # narrow gaps choke the flow
    m = sqrt(2 * transfer / (conductivity * thickness))
    area = fins * 2 * side * tanh(m * height) / m + (fins - 1) * gap * side
    temperature = 25 + 40 * (1 / (transfer * area + 0.02) + 30 / conductivity)
    mass = 1000 * density * side * (side * base + fins * thickness * height)

    printf "gap between fins: %.2f mm\n", 1000 * gap
    printf "{\"mass\": %.12g, \"temperature\": %.12g}\n", mass, temperature
}
