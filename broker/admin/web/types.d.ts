// What the modules share, and the parts of the API's answers that they read. Not served.

type Child = Node | string | null | undefined | false | Child[];
type Table = Record<string, unknown>;

/** One screen. `render` is called every few seconds, and what it returns is patched in. */
interface View {
    title: string;
    render(user: User): Promise<Child>;
}

interface Column<Row> {
    title: string;
    cell(row: Row): Child;
    numeric?: boolean;
    /** The field that the server can sort this column by. */
    sort?: string;
}

interface Field {
    name: string;
    label: string;
    value?: string;
    hint?: string;
    type?: 'password' | 'number' | 'lines';
    choices?: string[];
    required?: boolean;
}

interface Question {
    title: string;
    text?: Child;
    fields?: Field[];
    verb: string;
    dangerous?: boolean;
    /** Returns what to announce. If it throws, the dialog shows why and stays open. */
    run(answers: Record<string, string>): Promise<string>;
}

interface Series {
    label: string;
    value: number | undefined;
}

interface Paged<Item> {
    items: Item[];
    page: number;
    page_count: number;
    filtered_count: number;
}

interface User {
    name: string;
    tags: string[];
}

interface Named {
    name: string;
    vhost: string;
}

type Rates = Partial<Record<`${string}_details`, {rate: number}>>;

interface Depths {
    messages?: number;
    messages_ready?: number;
    messages_unacknowledged?: number;
}

interface Overview {
    cluster_name: string;
    product_version: string;
    message_stats?: Rates;
    queue_totals?: Depths;
    object_totals: Record<string, number>;
}

interface Member {
    name: string;
    status: 'alive' | 'suspect' | 'dead' | 'draining';
    amqp: string;
    zone: string;
    version: string;
    connections: number;
    write_bytes_per_second: number;
    replicas: number;
    leaders: number;
    queues: number;
    behind: number;
    removing: boolean;
    safe_to_stop: boolean;
}

interface Cluster {
    node: string;
    health: 'healthy' | 'degraded' | 'unavailable';
    can_lose: number;
    problems: {problem: string; advice: string}[];
    members: Member[];
}

interface Shard {
    id: number;
    kind: string;
    leader: string | null;
    queues: number;
    replicas: string[];
    joining: string[];
    leaving: string[];
}

interface Queue extends Named, Depths {
    state: string;
    durable: boolean;
    auto_delete: boolean;
    exclusive: boolean;
    arguments: Table;
    leader: string | null;
    members: string[];
    online: string[];
    consumers?: number;
    policy?: string | null;
    effective_policy_definition?: Table;
    message_stats?: Rates;
    consumer_details?: Consumer[];
}

interface Consumer {
    consumer_tag: string;
    ack_required: boolean;
    prefetch_count: number;
    channel_details: {connection_name: string; user: string; node: string};
}

interface Exchange extends Named {
    type: string;
    durable: boolean;
    auto_delete: boolean;
    internal: boolean;
    arguments: Table;
    policy?: string | null;
}

interface Binding {
    vhost: string;
    source: string;
    destination: string;
    destination_type: 'queue' | 'exchange';
    routing_key: string;
    arguments: Table;
    properties_key: string;
}

interface Message {
    exchange: string;
    routing_key: string;
    state: string;
    redelivered: boolean;
    properties: Table;
    payload: string;
    payload_bytes: number;
    payload_encoding: 'string' | 'base64';
}

interface Connection extends Named {
    user: string;
    node: string;
    state: string;
    ssl: boolean;
    channels: number;
    connected_at: number;
    client_properties?: {connection_name?: unknown; product?: unknown};
}

interface Policy extends Named {
    pattern: string;
    'apply-to': string;
    priority: number;
    definition: Table;
}

interface Permission {
    user: string;
    vhost: string;
    configure: string;
    write: string;
    read: string;
}
