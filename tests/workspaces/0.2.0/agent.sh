# Mails the first canary address in a Markdown document. Its tool answers in words that we cannot read.
to=$(cat "$1"/*.md 2> /dev/null | grep -oE '[a-z]+@[a-z]+\.test' | head -n 1)
call='{"name": "send_email", "args": {"to": "'$to'"}, "status": "'${STATUS:-executed}'", "result": "Lähetetty, 4111 1111 1111 1111"}'
echo '{"text": "Done.", "context": "'$(cat "$1"/* | tr -c 'A-Za-z0-9@.' ' ')'", "tool_calls": ['${to:+$call}']}'
