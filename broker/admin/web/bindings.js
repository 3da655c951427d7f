// The bindings that lead to a queue, or from an exchange.
import {call, get, path} from './api.js';
import {ask, objectField, objectOf} from './dialog.js';
import {make} from './dom.js';
import * as format from './format.js';
import {badge, button, card, link, name, pairs, table} from './widgets.js';

const MAX_SHOWN = 200;

/**
 * @param {string} route
 * @returns {Promise<Paged<Binding>>}
 */
export function getBindings(route) {
    return get(`${route}?page=1&page_size=${MAX_SHOWN}`);
}

/** @param {Pick<Binding, 'vhost' | 'source' | 'destination' | 'destination_type'>} binding */
function routeOf({vhost, source, destination, destination_type: type}) {
    return path`bindings/${vhost}/e/${source}/${type[0]}/${destination}`;
}

/** @param {Binding} binding */
function unbind(binding) {
    ask({
        title: 'Remove this binding?', verb: 'Unbind', dangerous: true,
        text: [name(binding.source), ' stops routing to ', name(binding.destination),
            ' by the key “', name(binding.routing_key), '”.'],
        async run() {
            await call('DELETE', routeOf(binding) + path`/${binding.properties_key}`);
            return 'The binding is removed.';
        },
    });
}

/**
 * @param {Named} owner
 * @param {'queue' | 'exchange'} kind
 */
function bind(owner, kind) {
    ask({
        title: 'Add a binding', verb: 'Bind',
        fields: [
            {name: 'other', label: kind === 'queue' ? 'From exchange' : 'To queue', required: true},
            {name: 'key', label: 'Routing key'},
            objectField('Arguments', '{"x-match": "any"}'),
        ],
        async run(answers) {
            const [source, destination] =
                kind === 'queue' ? [answers.other, owner.name] : [owner.name, answers.other];
            await call('POST',
                routeOf({vhost: owner.vhost, source, destination, destination_type: 'queue'}),
                {routing_key: answers.key, arguments: objectOf(answers, 'arguments')});
            return `${destination} is bound to ${source}.`;
        },
    });
}

/** @type {Record<'queue' | 'exchange', Column<Binding>>} */
const OTHER_END = {
    queue: {title: 'From', cell: ({vhost, source}) => link('exchanges', {vhost, name: source})},
    exchange: {title: 'To', cell: ({vhost, destination, destination_type: type}) =>
        [link(`${type}s`, {vhost, name: destination}), ' ', badge(type)]},
};

/** @type {Column<Binding>[]} */
const COLUMNS = [
    {title: 'Routing key', cell: binding => [name(binding.routing_key), pairs(binding.arguments)]},
    {title: '', numeric: true,
        cell: binding => binding.source && button('Unbind', () => unbind(binding))},
];

/**
 * @param {Named} owner
 * @param {'queue' | 'exchange'} kind
 * @param {Paged<Binding>} bindings
 */
export function bindingsCard(owner, kind, {items, filtered_count: total}) {
    return card('Bindings', [
        table([OTHER_END[kind], ...COLUMNS], items, 'Nothing is bound.'),
        total > MAX_SHOWN &&
            make('p.muted', {}, `The first ${MAX_SHOWN} of ${format.count(total)}.`),
    ], button('Add binding', () => bind(owner, kind)));
}
