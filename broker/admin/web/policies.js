// Policies, which give settings to the queues and exchanges whose names they match.
import {call, get, path, vhostNames} from './api.js';
import {ask, objectOf} from './dialog.js';
import {make} from './dom.js';
import {actions, button, heading, name, pairs, table} from './widgets.js';

const TARGETS = ['queues', 'exchanges', 'all', 'classic_queues', 'quorum_queues', 'streams'];

/**
 * @param {string[]} vhosts To choose from.
 * @param {Policy} [policy] The one to change, if this is not to add one.
 */
function edit(vhosts, policy) {
    ask({
        title: policy ? 'Change a policy' : 'Add a policy', verb: 'Save',
        text: 'It takes effect at once. A limit or a TTL can drop messages that are queued now.',
        fields: [
            {name: 'policy', label: 'Name', required: true, choices: policy && [policy.name]},
            {name: 'vhost', label: 'Virtual host', choices: vhosts},
            {name: 'pattern', label: 'Pattern', value: policy?.pattern, required: true,
                hint: 'A regular expression for names: ^orders\\.'},
            {name: 'target', label: 'Applies to', choices: TARGETS, value: policy?.['apply-to']},
            {name: 'priority', label: 'Priority', type: 'number', value: `${policy?.priority ?? 0}`,
                hint: 'Of the policies that match, only the highest applies.'},
            {name: 'settings', label: 'Settings', type: 'lines',
                value: policy && JSON.stringify(policy.definition, null, 2),
                hint: 'In JSON: {"max-length": 1000}'},
        ],
        async run(answers) {
            await call('PUT', path`policies/${answers.vhost}/${answers.policy}`, {
                'pattern': answers.pattern,
                'apply-to': answers.target,
                'priority': Number(answers.priority),
                'definition': objectOf(answers, 'settings'),
            });
            return `The policy ${answers.policy} is saved.`;
        },
    });
}

/** @param {Policy} policy */
function remove(policy) {
    ask({
        title: 'Delete this policy?', verb: 'Delete', dangerous: true,
        text: ['What ', name(policy.name), ' matches falls to the next policy, if there is one.'],
        async run() {
            await call('DELETE', path`policies/${policy.vhost}/${policy.name}`);
            return `The policy ${policy.name} is deleted.`;
        },
    });
}

/** @type {Column<Policy>[]} */
const COLUMNS = [
    {title: 'Name', cell: row => name(row.name)},
    {title: 'Virtual host', cell: row => name(row.vhost)},
    {title: 'Pattern', cell: row => make('code', {}, name(row.pattern))},
    {title: 'Applies to', cell: row => row['apply-to']},
    {title: 'Priority', numeric: true, cell: row => String(row.priority)},
    {title: 'Settings', cell: row => pairs(row.definition)},
    {title: '', numeric: true, cell: row => actions(
        button('Change', () => edit([row.vhost], row)),
        button('Delete', () => remove(row), 'danger'))},
];

/** @returns {View} */
export function policiesView() {
    return {
        title: 'Policies',
        async render() {
            /** @type {[Policy[], string[]]} */
            const [policies, vhosts] = await Promise.all([get('policies'), vhostNames()]);
            return [
                heading('Policies', null, button('Add policy', () => edit(vhosts))),
                make('section.card', {}, table(COLUMNS, policies, 'There are no policies.')),
            ];
        },
    };
}
