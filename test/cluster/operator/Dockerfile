# Laid out like the ansible-operator image: tini, user 1001 in group 0, a home that the group can write.
FROM localhost/ansible
RUN echo "ansible:x:1001:0::/opt/ansible:/sbin/nologin" >>/etc/passwd && install -d -o 1001 -g 0 -m 775 /opt/ansible
COPY cluster/operator/manager.py cluster/operator/playbook.yaml /opt/ansible/
COPY fixtures/library/scenario.py /opt/ansible/library/
RUN chmod -R a+rX /opt/ansible
ENV HOME=/opt/ansible LANG=C.UTF-8
WORKDIR /opt/ansible
USER 1001
ENTRYPOINT ["tini", "--", "python3", "manager.py"]
