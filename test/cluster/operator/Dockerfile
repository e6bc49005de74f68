# Laid out like the ansible-operator image: tini, user 1001 in group 0, a home that the group can write.
FROM localhost/ansible-k8s
RUN echo "ansible:x:1001:0::/opt/ansible:/sbin/nologin" >>/etc/passwd && install -d -o 1001 -g 0 -m 775 /opt/ansible /runner
COPY fixtures/ansible-operator /usr/local/bin/
COPY cluster/operator/playbook.yaml cluster/operator/job.yaml /opt/ansible/
COPY fixtures/library/scenario.py /opt/ansible/library/
COPY fixtures/action_plugins/deadlock.py /opt/ansible/action_plugins/
RUN chmod -R a+rX /opt/ansible /usr/local/bin
ENV HOME=/opt/ansible LANG=C.UTF-8
WORKDIR /opt/ansible
USER 1001
# The tests write each run into this pipe. The operator holds it open for writing too, so that it never ends.
ENTRYPOINT ["tini", "--", "sh", "-c", "mkfifo /tmp/plan && exec ansible-operator /tmp/plan \"$@\" 3<>/tmp/plan", "sh"]
