// The parts that views are made of.
import {make} from './dom.js';

const HIDDEN = /[\p{Control}\p{Bidi_Control}\u200b\ufeff]/gu;

/**
 * Text that a user chose. What would not show, or would turn the text around, is spelled out.
 * @param {string} text
 */
export function name(text) {
    return make('bdi', {}, text.replace(HIDDEN,
        character => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`));
}

/**
 * @param {'queues' | 'exchanges'} section
 * @param {Named} thing
 */
function addressOf(section, thing) {
    const segments = [thing.vhost, thing.name || 'amq.default'];
    return `#/${section}/${segments.map(encodeURIComponent).join('/')}`;
}

/**
 * @param {'queues' | 'exchanges'} section
 * @param {Named} thing
 */
export function link(section, thing) {
    return make('a', {href: addressOf(section, thing)}, name(thing.name || '(default exchange)'));
}

/**
 * @param {string} text
 * @param {'good' | 'warn' | 'bad' | 'plain'} [tone]
 */
export function badge(text, tone = 'plain') {
    return make(`span.badge.${tone}`, {}, text);
}

/** @param {Record<string, unknown>} flags Shows the names of those that are set. */
export function badges(flags) {
    return Object.keys(flags).filter(flag => flags[flag]).map(flag => badge(flag));
}

/**
 * @param {string} label
 * @param {() => unknown} onclick
 * @param {'primary' | 'danger' | 'plain'} [look]
 */
export function button(label, onclick, look = 'plain') {
    return make(`button.${look}`, {type: 'button', onclick}, label);
}

/** @param {Child[]} children */
export function actions(...children) {
    return make('div.actions', {}, children);
}

/**
 * @param {Child} title
 * @param {Child} subtitle
 * @param {Child[]} buttons
 */
export function heading(title, subtitle, ...buttons) {
    return make('div.heading', {},
        make('div', {}, make('h1', {}, title), subtitle && make('p.muted', {}, subtitle)),
        actions(buttons));
}

/**
 * @param {string} title
 * @param {Child} body
 * @param {Child[]} buttons
 */
export function card(title, body, ...buttons) {
    return make('section.card', {},
        make('div.heading', {}, make('h2', {}, title), actions(buttons)), body);
}

/** @param {Child} text */
export function empty(text) {
    return make('p.empty', {}, text);
}

/** @param {Record<string, Child>} entries Those without a value are left out. */
export function facts(entries) {
    return make('dl.facts', {}, Object.entries(entries).filter(([, value]) => value).map(
        ([label, value]) => [make('dt', {}, label), make('dd', {}, value)]));
}

/** @param {Record<string, string>} entries */
export function figures(entries) {
    return make('dl.figures', {}, Object.entries(entries).map(
        ([label, value]) => make('div', {}, make('dt', {}, label), make('dd', {}, value))));
}

/** @param {Table | undefined} fields Arguments or properties. Nothing if there are none. */
export function pairs(fields) {
    const entries = Object.entries(fields ?? {});
    return entries.length > 0 && entries.map(([key, value]) =>
        make('code.pair', {}, name(key), ': ', name(JSON.stringify(value))));
}

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {string} none What to say if there are no rows.
 * @param {(column: Column<Row>) => Element} [header]
 */
export function table(columns, rows, none, header = column => headerCell(column, column.title)) {
    if (rows.length === 0)
        return empty(none);
    return make('div.scrolls', {}, make('table', {},
        make('thead', {}, make('tr', {}, columns.map(header))),
        make('tbody', {}, rows.map(row => make('tr', {}, columns.map(
            column => make(column.numeric ? 'td.number' : 'td', {}, column.cell(row))))))));
}

/**
 * @param {Column<never>} column
 * @param {Child} content
 * @param {'ascending' | 'descending'} [order]
 */
export function headerCell(column, content, order) {
    return make(column.numeric ? 'th.number' : 'th', {'scope': 'col', 'aria-sort': order}, content);
}
