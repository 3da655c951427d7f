// The list of queues.
import {call, path} from './api.js';
import {rateOf} from './chart.js';
import {ask, objectField, objectOf} from './dialog.js';
import * as format from './format.js';
import {pagedList} from './list.js';
import {badge, badges, button, heading, link, name} from './widgets.js';

/** @param {Queue} queue What sets it apart from most. */
export function queueBadges(queue) {
    return [
        queue.state !== 'running' && badge(queue.state, 'bad'),
        badges({'transient': !queue.durable, 'exclusive': queue.exclusive,
            'auto-delete': queue.auto_delete}),
    ];
}

/**
 * @param {string} title
 * @param {'messages_ready' | 'messages_unacknowledged' | 'consumers'} sort
 * @returns {Column<Queue>}
 */
function countColumn(title, sort) {
    return {title, sort, numeric: true, cell: queue => format.count(queue[sort])};
}

/**
 * @param {string} title
 * @param {'publish' | 'deliver_get'} event
 * @returns {Column<Queue>}
 */
function rateColumn(title, event) {
    return {title, numeric: true, cell: queue => format.rate(rateOf(queue.message_stats, event))};
}

/** @type {Column<Queue>[]} */
const COLUMNS = [
    {title: 'Name', sort: 'name', cell: queue => [link('queues', queue), ' ', queueBadges(queue)]},
    countColumn('Ready', 'messages_ready'),
    countColumn('Unacked', 'messages_unacknowledged'),
    countColumn('Consumers', 'consumers'),
    rateColumn('Published', 'publish'),
    rateColumn('Delivered', 'deliver_get'),
    {title: 'Leader', cell: queue => queue.leader && name(queue.leader)},
];

/** @param {string[]} vhosts */
function addQueue(vhosts) {
    ask({
        title: 'Add a queue', verb: 'Add queue', text: 'It is durable and replicated.',
        fields: [
            {name: 'queue', label: 'Name', required: true},
            {name: 'vhost', label: 'Virtual host', choices: vhosts},
            objectField('Arguments', '{"x-max-length": 1000}'),
        ],
        async run(answers) {
            await call('PUT', path`queues/${answers.vhost}/${answers.queue}`,
                {durable: true, arguments: objectOf(answers, 'arguments')});
            return `The queue ${answers.queue} is declared.`;
        },
    });
}

/** @returns {View} */
export function queuesView() {
    const list = pagedList('queue', COLUMNS);
    return {
        title: 'Queues',
        async render() {
            const {content, vhosts} = await list();
            return [heading('Queues', null, button('Add queue', () => addQueue(vhosts))), content];
        },
    };
}
