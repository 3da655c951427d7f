// Numbers, sizes and times as text. What is not known is a dash.

const UNKNOWN = '–';
const WHOLE = new Intl.NumberFormat('en', {maximumFractionDigits: 0});
const SHORT = new Intl.NumberFormat('en', {notation: 'compact', maximumSignificantDigits: 3});
const UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];

/** @param {number | undefined} value */
export function count(value) {
    return value === undefined ? UNKNOWN : WHOLE.format(value);
}

/** @param {number} value */
export function short(value) {
    return SHORT.format(value);
}

/** @param {number | undefined} value */
export function rate(value) {
    if (value === undefined)
        return UNKNOWN;
    return `${value > 0 && value < 10 ? value.toFixed(1) : count(value)}/s`;
}

/** @param {number} bytes */
export function size(bytes) {
    const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), UNITS.length - 1);
    const scaled = bytes / 1024 ** power;
    return `${scaled.toFixed(power > 0 && scaled < 10 ? 1 : 0)} ${UNITS[power]}`;
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function plural(value, noun) {
    return `${count(value)} ${noun}${value === 1 ? '' : 's'}`;
}

/** @param {number} sinceEpochMs */
export function moment(sinceEpochMs) {
    const date = new Date(sinceEpochMs);
    const today = date.toDateString() === new Date().toDateString();
    return today ? date.toLocaleTimeString() : date.toLocaleString();
}
