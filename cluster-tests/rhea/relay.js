// node relay.js SOURCE TARGET PORT...
// Moves messages from one address to another, and accepts each once its copy has been accepted.
// It goes on to the next port when it loses its node, and stops at the end of its input.
'use strict';
const rhea = require('rhea');

const WINDOW = 50;
const [source, target, ...ports] = process.argv.slice(2);

function relay(attempt) {
  const connection = rhea.connect({
    host: '127.0.0.1', port: Number(ports[attempt % ports.length]),
    username: 'guest', password: 'guest', reconnect: false,
  });
  const sender = connection.open_sender(target);
  const receiver = connection.open_receiver({ source, autoaccept: false, credit_window: 0 });
  const originals = new Map();

  sender.once('sendable', () => receiver.add_credit(WINDOW));
  receiver.on('message', ({ message, delivery }) => {
    const { body, message_id, application_properties } = message;
    const copy = sender.send({ durable: true, body, message_id, application_properties });
    originals.set(copy, delivery);
  });
  sender.on('accepted', ({ delivery }) => {
    originals.get(delivery).accept();
    originals.delete(delivery);
    receiver.add_credit(1);
  });
  for (const outcome of ['rejected', 'released']) {
    sender.on(outcome, () => { throw new Error(`a message was ${outcome}`); });
  }
  connection.once('disconnected', () => relay(attempt + 1));
  connection.once('connection_close', () => process.exit(connection.error ? 1 : 0));
  process.stdin.removeAllListeners('end').on('end', () => connection.close()).resume();
}

relay(0);
