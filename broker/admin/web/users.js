// Users, and what they may do in each virtual host.
import {call, get, keepLogin, path, vhostNames} from './api.js';
import {ask} from './dialog.js';
import {make} from './dom.js';
import {vhostsCard} from './vhosts.js';
import {actions, badge, button, card, heading, name, table} from './widgets.js';

const RIGHTS = /** @type {const} */ (['configure', 'write', 'read']);

/** @param {string} word */
function capitalized(word) {
    return word[0].toUpperCase() + word.slice(1);
}

/**
 * @param {User} viewer
 * @param {User[]} users
 * @param {User} [user] The one to change, if this is not to add one.
 */
function editUser(viewer, users, user) {
    ask({
        title: user ? 'Change a user' : 'Add a user', verb: user ? 'Save' : 'Add user',
        text: user && name(user.name),
        fields: [
            ...user ? [] : [{name: 'user', label: 'Name', required: true}],
            {name: 'password', label: 'Password', type: 'password', required: !user,
                hint: user && 'Leave it empty to keep the present one.'},
            {name: 'tags', label: 'Tags', value: user?.tags.join(', '), hint: 'management, ' +
                'policymaker, monitoring or administrator. Without one, the user has AMQP only.'},
        ],
        async run({user: typed, password, tags}) {
            const who = user?.name ?? typed;
            if (!user && users.some(other => other.name === who))
                throw new Error('There is a user of that name already');
            // A user that is put with neither a password nor its hash loses the one it had.
            const route = path`users/${who}`;
            const secret = password ? {password}
                : await get(`${route}?columns=password_hash,hashing_algorithm`);
            await call('PUT', route, {tags: tags.split(/[\s,]+/).filter(Boolean), ...secret});
            if (password && who === viewer.name)
                keepLogin(who, password);
            return user ? `${who} is changed.` : `${who} is added. Next, grant permissions.`;
        },
    });
}

/** @param {User} user */
function deleteUser(user) {
    ask({
        title: 'Delete this user?', verb: 'Delete', dangerous: true,
        text: [name(user.name), ' loses all permissions, and its connections are closed.'],
        async run() {
            await call('DELETE', path`users/${user.name}`);
            return `${user.name} is deleted.`;
        },
    });
}

/**
 * @param {string[]} users To choose from.
 * @param {string[]} vhosts
 * @param {Permission} [present]
 */
function grant(users, vhosts, present) {
    ask({
        title: 'Set permissions', verb: 'Save',
        text: 'Each is a regular expression for the names of queues and exchanges. ' +
            '.* allows all, and an empty one none.',
        fields: [
            {name: 'user', label: 'User', choices: users},
            {name: 'vhost', label: 'Virtual host', choices: vhosts},
            ...RIGHTS.map(right =>
                ({name: right, label: capitalized(right), value: present?.[right] ?? '.*'})),
        ],
        async run({user, vhost, ...patterns}) {
            await call('PUT', path`permissions/${vhost}/${user}`, patterns);
            return `The permissions of ${user} in ${vhost} are set.`;
        },
    });
}

/** @param {Permission} permission */
function revoke({user, vhost}) {
    ask({
        title: 'Revoke these permissions?', verb: 'Revoke', dangerous: true,
        text: [name(user), ' can no longer use ', name(vhost), ', even on open connections.'],
        async run() {
            await call('DELETE', path`permissions/${vhost}/${user}`);
            return `${user} has no permissions in ${vhost}.`;
        },
    });
}

/** @type {Column<Permission>[]} */
const PERMISSION_COLUMNS = [
    {title: 'User', cell: row => name(row.user)},
    {title: 'Virtual host', cell: row => name(row.vhost)},
    ...RIGHTS.map(right => ({
        title: capitalized(right),
        cell: (/** @type {Permission} */ row) =>
            row[right] ? make('code', {}, name(row[right])) : make('span.muted', {}, 'nothing'),
    })),
    {title: '', numeric: true, cell: row => actions(
        button('Change', () => grant([row.user], [row.vhost], row)),
        button('Revoke', () => revoke(row), 'danger'))},
];

/** @returns {View} */
export function usersView() {
    return {
        title: 'Users',
        async render(viewer) {
            /** @type {[User[], Permission[], string[]]} */
            const [users, permissions, vhosts] =
                await Promise.all([get('users'), get('permissions'), vhostNames()]);
            /** @type {Column<User>[]} */
            const columns = [
                {title: 'Name', cell: user => name(user.name)},
                {title: 'Tags', cell: user => user.tags.map(tag => badge(tag))},
                {title: '', numeric: true, cell: user => actions(
                    button('Change', () => editUser(viewer, users, user)),
                    button('Delete', () => deleteUser(user), 'danger'))},
            ];
            return [
                heading('Users', null),
                card('Logins', table(columns, users, 'There are no users.'),
                    button('Add user', () => editUser(viewer, users))),
                card('Permissions', table(PERMISSION_COLUMNS, permissions, 'Nobody has any.'),
                    button('Grant', () => grant(users.map(user => user.name), vhosts))),
                vhostsCard(vhosts),
            ];
        },
    };
}
