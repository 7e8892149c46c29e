/* gelu_erf of model/activation.h at a third of the cost of vector calls to erff and expf: value
 * and slope share one exponential, and no input takes a slow branch. The slope is within 3e-7 of
 * exact, and the value within 3e-7 |x|. The coefficients are minimax fits. */

INLINE int32_t bits_of(float value) {
    int32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

INLINE float float_of(int32_t bits) {
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* `value` if `sign` is negative, else 0. It works on the bits because a compiler will not vectorise
 * a branch round arithmetic that might raise a floating-point flag. */
INLINE float if_negative(int32_t sign, float value) {
    return float_of(bits_of(value) & sign >> 31);
}

/* For y in [-126, 0]. Adding `shift` leaves the nearest whole number in the low bits. */
INLINE float two_to_the(float y) {
    const float shift = 0x1.8p23F + 127;
    const float shifted = y + shift;
    const float rest = y - (shifted - shift);
    float power = FMA(1.32647423e-3F, rest, 9.67151798e-3F);
    power = FMA(power, rest, 5.55073376e-2F);
    power = FMA(power, rest, 0.24022242F);
    power = FMA(power, rest, 0.693146978F);
    return FMA(power, rest, 1) * float_of((int32_t)((uint32_t)bits_of(shifted) << 23));
}

/* The normal distribution's tail beyond a is exp(-a^2 / 2) times a polynomial in 1 / (1 + 0.28 a).
 * Past 12 it is too small to matter. */
INLINE Activated vector_gelu(float x) {
    const float a = float_of(min_int(bits_of(fabsf(x)), bits_of(12)));
    const float bell = two_to_the(a * a * -0.72134752F);
    const float t = 1 / FMA(0.28F, a, 1);
    float ratio = FMA(-0.105808412F, t, 0.389874701F);
    ratio = FMA(ratio, t, -0.236994585F);
    ratio = FMA(ratio, t, 0.268911053F);
    ratio = FMA(ratio, t, 0.0674963991F);
    ratio = FMA(ratio, t, 0.116520835F) * t;
    const float past_half = FMA(bell, FMA(0.39894228F, a, -ratio), 0.5F);
    return (Activated){FMA(-a, bell * ratio, relu(x).value), 0.5F + copysignf(past_half, x)};
}
