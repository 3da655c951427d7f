// Health, members and shards, and the steps that change them.
import {call, get, may, path} from './api.js';
import {ask} from './dialog.js';
import {make} from './dom.js';
import * as format from './format.js';
import {actions, badge, badges, button, card, facts, heading, name, table} from './widgets.js';

const TONES = /** @type {const} */ ({
    healthy: 'good', degraded: 'warn', unavailable: 'bad',
    alive: 'good', suspect: 'warn', draining: 'warn', dead: 'bad',
});

/** @param {string} advice Any command comes last in it. */
function withCommand(advice) {
    const [words, command] = advice.split(/(?=tercetctl )(.*)/s);
    return [words, command && make('code', {}, command)];
}

/** @param {Cluster} cluster */
export function health(cluster) {
    const margin = cluster.can_lose > 0 ? `It can lose ${format.plural(cluster.can_lose, 'node')}.`
        : 'It has no node to spare.';
    return make(`section.health.${TONES[cluster.health]}`, {},
        make('p', {}, make('strong', {}, `The cluster is ${cluster.health}. `),
            cluster.health !== 'unavailable' && margin),
        cluster.problems.length > 0 && make('ul', {}, cluster.problems.map(({problem, advice}) =>
            make('li', {}, make('b', {}, name(problem), '. '), withCommand(advice)))));
}

/**
 * @param {Cluster} cluster
 * @param {(member: Member) => Child} [buttons]
 */
export function memberCards(cluster, buttons) {
    return make('div.members', {}, cluster.members.map(member => make('section.card', {},
        make('div.heading', {}, make('h2', {}, name(member.name)), make('div', {},
            badges({
                'this node': member.name === cluster.node,
                'catching up': member.behind > 0,
                'being removed': member.removing,
                'safe to stop': member.safe_to_stop,
            }),
            badge(member.status, TONES[member.status]))),
        facts({
            'Leads': `${format.plural(member.queues, 'queue')} in ` +
                format.plural(member.leaders, 'shard'),
            'Holds': format.plural(member.replicas, 'replica'),
            ...['alive', 'draining'].includes(member.status) && {
                'Connections': format.count(member.connections),
                'Log writes': `${format.size(member.write_bytes_per_second)}/s`,
            },
            'Address': member.amqp && name(member.amqp),
            'Zone': member.zone && name(member.zone),
            'Version': member.version,
        }),
        buttons?.(member))));
}

/**
 * @param {Omit<Question, 'run'>} question
 * @param {(answers: Record<string, string>) => Promise<{warning?: string}>} request
 * @param {string} outcome
 */
function stepButton(question, request, outcome) {
    const run = async (/** @type {Record<string, string>} */ answers) => {
        const {warning} = await request(answers);
        return warning ? `${outcome} Note: ${warning}.` : outcome;
    };
    return button(question.verb, () => ask({...question, run}),
        question.dangerous ? 'danger' : 'plain');
}

/** @param {Member} member */
function memberButtons(member) {
    const node = member.name;
    const resume = stepButton({
        title: 'Resume this node?', verb: 'Resume',
        text: [name(node), ' stays a member, takes clients and leads its shards again.'],
    }, () => call('DELETE', path`members/${node}/drain`), `${node} is resuming.`);
    const drain = stepButton({
        title: 'Drain this node?', verb: 'Drain',
        text: [name(node), ' closes its clients, takes no new ones and hands over what it leads, ',
            'so that it is safe to stop. It keeps its replicas. A restart ends the drain.'],
    }, () => call('PUT', path`members/${node}/drain`), `${node} is draining.`);
    const remove = stepButton({
        title: 'Remove this node?', verb: 'Remove', dangerous: true,
        text: ['The replicas of ', name(node), ' move to other nodes, and it leaves the cluster.'],
    }, () => call('DELETE', path`members/${node}`), `${node} is being removed.`);
    if (member.removing)
        return actions(resume);
    return actions(member.status === 'draining' ? resume : member.status === 'alive' && drain,
        remove);
}

function clusterButtons() {
    return [
        stepButton({
            title: 'Rebalance the cluster?', verb: 'Rebalance',
            text: 'Replicas and leaders are spread evenly over nodes and zones. Clients stay ' +
                'connected.',
        }, () => call('POST', 'rebalance', {}), 'Rebalancing has begun.'),
        stepButton({
            title: 'Add a node', verb: 'Add node',
            text: 'The node must be running, empty, and have the secret of this cluster.',
            fields: [{name: 'address', label: 'Peer address', required: true,
                hint: 'For example 10.0.0.4:25672'}],
        }, ({address}) => call('POST', 'members', {address: address.trim()}),
        'The node has joined, and is getting its share of the replicas.'),
    ];
}

/**
 * @param {Member} member
 * @returns {Column<Shard>}
 */
function seatColumn({name: node, status}) {
    return {
        title: node,
        cell(shard) {
            if (shard.leader === node)
                return badge('leader', 'good');
            if (shard.joining.includes(node))
                return badge('joining', 'warn');
            if (shard.leaving.includes(node))
                return badge('leaving', 'warn');
            return shard.replicas.includes(node) &&
                (status === 'dead' ? badge('down', 'bad') : badge('replica'));
        },
    };
}

/** @type {Column<Shard>[]} */
const SHARD_COLUMNS = [
    {title: 'Group', cell: shard => [shard.kind === 'catalog' ? 'Catalog ' : `Shard ${shard.id} `,
        !shard.leader && badge('no leader', 'bad')]},
    {title: 'Queues', cell: shard => shard.kind !== 'catalog' && format.count(shard.queues)},
];

/** @returns {View} */
export function clusterView() {
    return {
        title: 'Cluster',
        async render(user) {
            /** @type {[Cluster, Shard[]]} */
            const [cluster, shards] = await Promise.all([get('cluster'), get('shards')]);
            const manages = may(user, 'administrator');
            return [
                heading('Cluster', null, manages && clusterButtons()),
                health(cluster),
                memberCards(cluster, member => manages && memberButtons(member)),
                card('Leaders and replicas',
                    table([...SHARD_COLUMNS, ...cluster.members.map(seatColumn)], shards, '')),
            ];
        },
    };
}
