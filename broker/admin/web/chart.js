// Line charts of what this tab has seen in the last minutes. The node keeps no history.
import {make} from './dom.js';
import * as format from './format.js';
import {card} from './widgets.js';

const MINUTE_MS = 60000;
const MAX_MINUTES = 10;
/** Samples further apart are not joined: nothing is known of the time between them. */
const GAP_MS = 8000;

/** @typedef {{timeMs: number, values: (number | undefined)[]}} Sample */

/**
 * The top of the axis: a round number whose half is round too.
 * @param {number} highest
 */
function ceiling(highest) {
    const unit = 10 ** Math.floor(Math.log10(Math.max(highest, 1)));
    return Math.max(2, Math.ceil(highest / unit / 2) * 2) * unit;
}

/**
 * @param {Sample[]} samples
 * @param {number} index Of the series.
 * @param {number} spanMs
 * @param {number} top
 */
function outline(samples, index, spanMs, top) {
    const endMs = samples[samples.length - 1].timeMs;
    let lastMs = -Infinity;
    return samples.map(({timeMs, values}) => {
        const value = values[index];
        if (value === undefined)
            return '';
        const point = `${100 - 100 * (endMs - timeMs) / spanMs} ${100 - 100 * value / top}`;
        const joined = timeMs - lastMs < GAP_MS;
        lastMs = timeMs;
        return joined ? `L${point}` : `M${point}h0`;
    }).join('');
}

/**
 * Returns a function that adds a sample and draws the chart.
 * @param {string} title
 * @param {(value: number | undefined) => string} show
 */
function chart(title, show) {
    /** @type {Sample[]} */
    let samples = [];
    return (/** @type {Series[]} */ series) => {
        const timeMs = Date.now();
        samples = samples.filter(sample => timeMs - sample.timeMs < MAX_MINUTES * MINUTE_MS);
        samples.push({timeMs, values: series.map(each => each.value)});
        const minutes = Math.max(1, Math.ceil((timeMs - samples[0].timeMs) / MINUTE_MS));
        const top = ceiling(Math.max(...samples.flatMap(s => s.values.map(value => value ?? 0))));
        const labels = (/** @type {string[]} */ texts) => texts.map(text => make('span', {}, text));

        return card(title, [
            make('dl.legend', {}, series.map(({label, value}, i) => make(`div.series-${i}`, {},
                make('dt', {}, label), make('dd', {}, show(value))))),
            make('div.plot', {'aria-hidden': 'true'},
                make('div.y-axis', {}, labels([top, top / 2, 0].map(format.short))),
                make('svg', {viewBox: '0 0 100 100', preserveAspectRatio: 'none'},
                    make('path.grid', {d: 'M0 0h100M0 50h100M0 100h100'}),
                    series.map((_, i) => make(`path.series-${i}`,
                        {d: outline(samples, i, minutes * MINUTE_MS, top)}))),
                make('div.x-axis', {}, labels([`${minutes} min ago`, 'now']))),
        ]);
    };
}

/**
 * @param {Rates | undefined} rates
 * @param {'publish' | 'deliver_get' | 'ack'} event
 */
export function rateOf(rates, event) {
    return rates?.[`${event}_details`]?.rate ?? 0;
}

/** The pair of charts that the cluster and each queue have. */
export function trafficCharts() {
    const drawRates = chart('Message rates', format.rate);
    const drawDepths = chart('Queued messages', format.count);
    return (/** @type {Rates | undefined} */ rates, /** @type {Depths | undefined} */ depths) =>
        make('div.columns', {},
            drawRates([
                {label: 'Published', value: rateOf(rates, 'publish')},
                {label: 'Delivered', value: rateOf(rates, 'deliver_get')},
                {label: 'Acknowledged', value: rateOf(rates, 'ack')},
            ]),
            drawDepths([
                {label: 'Ready', value: depths?.messages_ready},
                {label: 'Unacknowledged', value: depths?.messages_unacknowledged},
            ]));
}
